/* Made by tests/browser/vendor/build.js. Do not edit.

preact 11.3.0

The MIT License (MIT)

Copyright (c) 2015-present Jason Miller

Permission is hereby granted, free of charge, to any person obtaining a copy
of this software and associated documentation files (the "Software"), to deal
in the Software without restriction, including without limitation the rights
to use, copy, modify, merge, publish, distribute, sublicense, and/or sell
copies of the Software, and to permit persons to whom the Software is
furnished to do so, subject to the following conditions:

The above copyright notice and this permission notice shall be included in all
copies or substantial portions of the Software.

THE SOFTWARE IS PROVIDED "AS IS", WITHOUT WARRANTY OF ANY KIND, EXPRESS OR
IMPLIED, INCLUDING BUT NOT LIMITED TO THE WARRANTIES OF MERCHANTABILITY,
FITNESS FOR A PARTICULAR PURPOSE AND NONINFRINGEMENT. IN NO EVENT SHALL THE
AUTHORS OR COPYRIGHT HOLDERS BE LIABLE FOR ANY CLAIM, DAMAGES OR OTHER
LIABILITY, WHETHER IN AN ACTION OF CONTRACT, TORT OR OTHERWISE, ARISING FROM,
OUT OF OR IN CONNECTION WITH THE SOFTWARE OR THE USE OR OTHER DEALINGS IN THE
SOFTWARE.

htm 3.1.1


                                 Apache License
                           Version 2.0, January 2004
                        http://www.apache.org/licenses/

   TERMS AND CONDITIONS FOR USE, REPRODUCTION, AND DISTRIBUTION

   1. Definitions.

      "License" shall mean the terms and conditions for use, reproduction,
      and distribution as defined by Sections 1 through 9 of this document.

      "Licensor" shall mean the copyright owner or entity authorized by
      the copyright owner that is granting the License.

      "Legal Entity" shall mean the union of the acting entity and all
      other entities that control, are controlled by, or are under common
      control with that entity. For the purposes of this definition,
      "control" means (i) the power, direct or indirect, to cause the
      direction or management of such entity, whether by contract or
      otherwise, or (ii) ownership of fifty percent (50%) or more of the
      outstanding shares, or (iii) beneficial ownership of such entity.

      "You" (or "Your") shall mean an individual or Legal Entity
      exercising permissions granted by this License.

      "Source" form shall mean the preferred form for making modifications,
      including but not limited to software source code, documentation
      source, and configuration files.

      "Object" form shall mean any form resulting from mechanical
      transformation or translation of a Source form, including but
      not limited to compiled object code, generated documentation,
      and conversions to other media types.

      "Work" shall mean the work of authorship, whether in Source or
      Object form, made available under the License, as indicated by a
      copyright notice that is included in or attached to the work
      (an example is provided in the Appendix below).

      "Derivative Works" shall mean any work, whether in Source or Object
      form, that is based on (or derived from) the Work and for which the
      editorial revisions, annotations, elaborations, or other modifications
      represent, as a whole, an original work of authorship. For the purposes
      of this License, Derivative Works shall not include works that remain
      separable from, or merely link (or bind by name) to the interfaces of,
      the Work and Derivative Works thereof.

      "Contribution" shall mean any work of authorship, including
      the original version of the Work and any modifications or additions
      to that Work or Derivative Works thereof, that is intentionally
      submitted to Licensor for inclusion in the Work by the copyright owner
      or by an individual or Legal Entity authorized to submit on behalf of
      the copyright owner. For the purposes of this definition, "submitted"
      means any form of electronic, verbal, or written communication sent
      to the Licensor or its representatives, including but not limited to
      communication on electronic mailing lists, source code control systems,
      and issue tracking systems that are managed by, or on behalf of, the
      Licensor for the purpose of discussing and improving the Work, but
      excluding communication that is conspicuously marked or otherwise
      designated in writing by the copyright owner as "Not a Contribution."

      "Contributor" shall mean Licensor and any individual or Legal Entity
      on behalf of whom a Contribution has been received by Licensor and
      subsequently incorporated within the Work.

   2. Grant of Copyright License. Subject to the terms and conditions of
      this License, each Contributor hereby grants to You a perpetual,
      worldwide, non-exclusive, no-charge, royalty-free, irrevocable
      copyright license to reproduce, prepare Derivative Works of,
      publicly display, publicly perform, sublicense, and distribute the
      Work and such Derivative Works in Source or Object form.

   3. Grant of Patent License. Subject to the terms and conditions of
      this License, each Contributor hereby grants to You a perpetual,
      worldwide, non-exclusive, no-charge, royalty-free, irrevocable
      (except as stated in this section) patent license to make, have made,
      use, offer to sell, sell, import, and otherwise transfer the Work,
      where such license applies only to those patent claims licensable
      by such Contributor that are necessarily infringed by their
      Contribution(s) alone or by combination of their Contribution(s)
      with the Work to which such Contribution(s) was submitted. If You
      institute patent litigation against any entity (including a
      cross-claim or counterclaim in a lawsuit) alleging that the Work
      or a Contribution incorporated within the Work constitutes direct
      or contributory patent infringement, then any patent licenses
      granted to You under this License for that Work shall terminate
      as of the date such litigation is filed.

   4. Redistribution. You may reproduce and distribute copies of the
      Work or Derivative Works thereof in any medium, with or without
      modifications, and in Source or Object form, provided that You
      meet the following conditions:

      (a) You must give any other recipients of the Work or
          Derivative Works a copy of this License; and

      (b) You must cause any modified files to carry prominent notices
          stating that You changed the files; and

      (c) You must retain, in the Source form of any Derivative Works
          that You distribute, all copyright, patent, trademark, and
          attribution notices from the Source form of the Work,
          excluding those notices that do not pertain to any part of
          the Derivative Works; and

      (d) If the Work includes a "NOTICE" text file as part of its
          distribution, then any Derivative Works that You distribute must
          include a readable copy of the attribution notices contained
          within such NOTICE file, excluding those notices that do not
          pertain to any part of the Derivative Works, in at least one
          of the following places: within a NOTICE text file distributed
          as part of the Derivative Works; within the Source form or
          documentation, if provided along with the Derivative Works; or,
          within a display generated by the Derivative Works, if and
          wherever such third-party notices normally appear. The contents
          of the NOTICE file are for informational purposes only and
          do not modify the License. You may add Your own attribution
          notices within Derivative Works that You distribute, alongside
          or as an addendum to the NOTICE text from the Work, provided
          that such additional attribution notices cannot be construed
          as modifying the License.

      You may add Your own copyright statement to Your modifications and
      may provide additional or different license terms and conditions
      for use, reproduction, or distribution of Your modifications, or
      for any such Derivative Works as a whole, provided Your use,
      reproduction, and distribution of the Work otherwise complies with
      the conditions stated in this License.

   5. Submission of Contributions. Unless You explicitly state otherwise,
      any Contribution intentionally submitted for inclusion in the Work
      by You to the Licensor shall be under the terms and conditions of
      this License, without any additional terms or conditions.
      Notwithstanding the above, nothing herein shall supersede or modify
      the terms of any separate license agreement you may have executed
      with Licensor regarding such Contributions.

   6. Trademarks. This License does not grant permission to use the trade
      names, trademarks, service marks, or product names of the Licensor,
      except as required for reasonable and customary use in describing the
      origin of the Work and reproducing the content of the NOTICE file.

   7. Disclaimer of Warranty. Unless required by applicable law or
      agreed to in writing, Licensor provides the Work (and each
      Contributor provides its Contributions) on an "AS IS" BASIS,
      WITHOUT WARRANTIES OR CONDITIONS OF ANY KIND, either express or
      implied, including, without limitation, any warranties or conditions
      of TITLE, NON-INFRINGEMENT, MERCHANTABILITY, or FITNESS FOR A
      PARTICULAR PURPOSE. You are solely responsible for determining the
      appropriateness of using or redistributing the Work and assume any
      risks associated with Your exercise of permissions under this License.

   8. Limitation of Liability. In no event and under no legal theory,
      whether in tort (including negligence), contract, or otherwise,
      unless required by applicable law (such as deliberate and grossly
      negligent acts) or agreed to in writing, shall any Contributor be
      liable to You for damages, including any direct, indirect, special,
      incidental, or consequential damages of any character arising as a
      result of this License or out of the use or inability to use the
      Work (including but not limited to damages for loss of goodwill,
      work stoppage, computer failure or malfunction, or any and all
      other commercial damages or losses), even if such Contributor
      has been advised of the possibility of such damages.

   9. Accepting Warranty or Additional Liability. While redistributing
      the Work or Derivative Works thereof, You may choose to offer,
      and charge a fee for, acceptance of support, warranty, indemnity,
      or other liability obligations and/or rights consistent with this
      License. However, in accepting such obligations, You may act only
      on Your own behalf and on Your sole responsibility, not on behalf
      of any other Contributor, and only if You agree to indemnify,
      defend, and hold each Contributor harmless for any liability
      incurred by, or claims asserted against, such Contributor by reason
      of your accepting any such warranty or additional liability.

   END OF TERMS AND CONDITIONS

   APPENDIX: How to apply the Apache License to your work.

      To apply the Apache License to your work, attach the following
      boilerplate notice, with the fields enclosed by brackets "[]"
      replaced with your own identifying information. (Don't include
      the brackets!)  The text should be enclosed in the appropriate
      comment syntax for the file format. We also recommend that a
      file or class name and description of purpose be included on the
      same "printed page" as the copyright notice for easier
      identification within third-party archives.

   Copyright 2018 Google Inc.

   Licensed under the Apache License, Version 2.0 (the "License");
   you may not use this file except in compliance with the License.
   You may obtain a copy of the License at

       http://www.apache.org/licenses/LICENSE-2.0

   Unless required by applicable law or agreed to in writing, software
   distributed under the License is distributed on an "AS IS" BASIS,
   WITHOUT WARRANTIES OR CONDITIONS OF ANY KIND, either express or implied.
   See the License for the specific language governing permissions and
   limitations under the License.*/
var f_=function(e,_,n,o){var u;_[0]=0;for(var t=1;t<_.length;t++){var r=_[t++],c=_[t]?(_[0]|=r?1:2,n[_[t++]]):_[++t];r===3?o[0]=c:r===4?o[1]=Object.assign(o[1]||{},c):r===5?(o[1]=o[1]||{})[_[++t]]=c:r===6?o[1][_[++t]]+=c+"":r?(u=e.apply(c,f_(e,c,n,["",null])),o.push(u),c[0]?_[0]|=2:(_[t-2]=0,_[t]=u)):o.push(c)}return o},s_=new Map;function l_(e){var _=s_.get(this);return _||(_=new Map,s_.set(this,_)),(_=f_(this,_.get(e)||(_.set(e,_=(function(n){for(var o,u,t=1,r="",c="",f=[0],h=function(l){t===1&&(l||(r=r.replace(/^\s*\n\s*|\s*\n\s*$/g,"")))?f.push(0,l,r):t===3&&(l||r)?(f.push(3,l,r),t=2):t===2&&r==="..."&&l?f.push(4,l,0):t===2&&r&&!l?f.push(5,0,!0,r):t>=5&&((r||!l&&t===5)&&(f.push(t,0,r,u),t=6),l&&(f.push(t,l,0,u),t=6)),r=""},s=0;s<n.length;s++){s&&(t===1&&h(),h(s));for(var d=0;d<n[s].length;d++)o=n[s][d],t===1?o==="<"?(h(),f=[f],t=3):r+=o:t===4?r==="--"&&o===">"?(t=1,r=""):r=o+r[0]:c?o===c?c="":r+=o:o==='"'||o==="'"?c=o:o===">"?(h(),t=1):t&&(o==="="?(t=5,u=r,r=""):o==="/"&&(t<5||n[s][d+1]===">")?(h(),t===3&&(f=f[0]),t=f,(f=f[0]).push(2,0,t),t=0):o===" "||o==="	"||o===`
`||o==="\r"?(h(),t=2):r+=o),t===3&&r==="!--"&&(t=4,f=f[0])}return h(),f})(e)),_),arguments,[])).length>1?_:_[0]}var v,h_,A_,H,J,I,d_,$,v_,Q,K,W_,A=Symbol.for("pv"),j={},q=[],F_=/^m(i|n|o|s|text|space)$/,m_=Array.isArray,X=q.slice,U=Object.assign;function D(e){e&&e.parentNode&&e.remove()}function Y(e,_,n){var o,u,t,r={},c=arguments.length;for(t in _)t=="key"?o=_[t]:t=="ref"&&typeof e!="function"?u=_[t]:r[t]=_[t];return c>2&&(r.children=c>3?X.call(arguments,2):n),E(e,r,o,u,null)}function E(e,_,n,o,u){var t={type:e,props:_,key:n,ref:o,__k:null,__:null,__b:0,__e:null,__c:null,constructor:A,__v:u||++h_,__i:-1,__u:0};return!u&&v.vnode&&v.vnode(t),t}function B(e){return e.children}function L(e,_){this.props=e,this.context=_,this.__g=0}function N(e,_){if(_!=null){for(var n;_<e.__k.length;_++)if((n=e.__k[_])&&n.__e)return n.__e;if(typeof e.type!="function"||e.props.__P)return null}return e.__&&N(e.__,e.__i+1)}function a_(e){(8&e.__g||(e.__g|=8,H.push(e),I++))&&J==v.debounceRendering||((J=v.debounceRendering)||queueMicrotask)(g_)}function g_(){try{for(var e,_,n,o,u,t,r,c=1;H.length;)if(v.__k&&v.__k(),H.length>c&&H.sort(d_),e=H.shift(),c=H.length,e&&8&e.__g&&(u=e.__P)&&(o=(_=e.__v).__e,t=[],r=[],(n=U({constructor:A},_)).__v=_.__v+1,v.vnode&&v.vnode(n),Z(u,n,_,e.__n,u.namespaceURI,32&_.__u?[o]:null,t,o||N(_),32&_.__u,r),n.__v=_.__v,n.__.__k[n.__i]=n,w_(t,n,r),_.__=_.__e=null,n.__e!=o))for(;(n=n.__)&&n.__c&&!n.props.__P;)n.__e=null,n.__k.some(function(f){return f&&(n.__e=f.__e)})}finally{(I=H.length)&&(J||queueMicrotask)(g_)}}function y_(e,_,n,o,u,t,r,c,f,h,s){var d,l,i,a,k,m,g,p=o.__k||q;for(m_(_)||(_=[_]),f=$_(n,_,p,f,m=_.length),d=0;d<m;d++)(i=n.__k[d])!=null&&(l=~i.__i&&p[i.__i]||j,i.__i=d,g=Z(e,i,l,u,t,r,c,f,h,s),a=i.__e,(l.ref!=i.ref||8&l.__u)&&(l.ref&&__(l.ref,null,i,l),i.ref&&s.push(i.ref,i.__c||a,i)),k=k||a,!(4&i.__u)||i.__v&&f&&f==l.__e&&typeof i.type=="function"?typeof i.type=="function"&&g!==void 0?f=g:a&&(f=a.nextSibling):f=k_(i,f,e,!l.__v),l.__&&(l.__=l.__e=null),i.__u&=-21);return n.__e=k,f}function $_(e,_,n,o,u){var t,r,c,f,h,s,d,l,i,a=n.length,k=a,m=0,g=0,p=e.__k=Array(u);for(t=0;t<u;t++)(r=_[t])!=null&&typeof r!="boolean"&&typeof r!="function"?(typeof r!="object"||r.constructor===String?r=p[t]=E(null,r):m_(r)?r=p[t]=E(B,{children:r}):r.constructor===A&&r.__b?r=p[t]=E(r.type,r.props,r.key,r.ref,r.__v):p[t]=r,f=t+m,r.__=e,r.__b=e.__b+1,c=null,~(h=r.__i=L_(r,n,f,k))&&(k--,(c=n[h])&&(c.__u|=2)),c&&c.__v?(r.__u|=16,h==f-1?m--:h==f+1?m++:h!=f&&(h>f?m--:m++,g=1)):(~h||(u>a?m--:u<a&&m++),typeof r.type!="function"&&(r.__u|=4))):p[t]=null;if(g){for(s=[],d=[],t=0;t<u;t++)if((r=p[t])&&16&r.__u){for(m=0,l=s.length;m<l;)s[i=m+l>>1]<r.__i?m=i+1:l=i;s[m]=r.__i,d[t]=m+1}for(m=s.length;t--;)d[t]&&(d[t]==m?m--:p[t].__u|=4)}if(k)for(t=0;t<a;t++)!(c=n[t])||2&c.__u||(c.__e==o&&(o=N(c)),e_(c,c));return o}function k_(e,_,n,o){var u,t,r,c,f;if(typeof e.type=="function"){if(e.props.__P)return _;if(u=e.__k)for(t=0;t<u.length;t++)(r=u[t])&&(r.__=e,_=k_(r,_,n,!1));return _}for(_&&!_.parentNode&&(_=N(e))&&!_.parentNode&&(_=null),c=e.__e,f=_;f&&f.nodeType==8;)f=f.nextSibling;for(c!=f&&(!o&&n.moveBefore&&c.parentNode?n.moveBefore(c,_):n.insertBefore(c,_||null)),_=c;(_=_&&_.nextSibling)&&_.nodeType==8&&!_.data.startsWith("$s"););return _}function L_(e,_,n,o){var u,t=e.key,r=e.type,c=_[n],f=c&&!(2&c.__u);if(c===null&&t==null||f&&t==c.key&&r==c.type)return n;if(o>(f?1:0)){for(u=n-1;u>=0;u--)if((c=_[u])&&!(2&c.__u)&&t==c.key&&r==c.type)return u;for(u=n+1;u<_.length;u++)if((c=_[u])&&!(2&c.__u)&&t==c.key&&r==c.type)return u}return-1}function p_(e,_,n){n==null&&(n=""),_[0]=="-"?e.setProperty(_,n):e[_]=n}function F(e,_,n,o,u){var t,r;if(_=="style")if(typeof n=="string")e.style.cssText=n;else{if(typeof o=="string"&&(e.style.cssText=o=""),o)for(_ in o)n&&_ in n||p_(e.style,_);if(n)for(_ in n)o&&n[_]===o[_]||p_(e.style,_,n[_])}else if(_[0]=="o"&&_[1]=="n")typeof n!="function"&&(n=null),(e.__e||(e.__e={}))[_]=n,n&&typeof o=="function"||(r=K[_]||(K[_]=R_(_)),(e.__a||(e.__a={}))[_]=Q,t=_!=(_=_.replace(v_,"$1")),(_=_.slice(2))[0]<"a"&&(_=_.toLowerCase()),n?e.addEventListener(_,r,t):e.removeEventListener(_,r,t));else{if(u=="http://www.w3.org/2000/svg")_=_.replace(/xlink(H|:h)/,"h").replace(/sName$/,"s");else if(_!="width"&&_!="height"&&_!="href"&&_!="list"&&_!="form"&&_!="tabIndex"&&_!="download"&&_!="rowSpan"&&_!="colSpan"&&_!="role"&&_!="popover"&&_ in e)try{return void(e[_]=n??"")}catch{}if(typeof n=="function")return;n==null||n===!1&&_[4]!="-"?e.removeAttribute(_):e.setAttribute(_,_=="popover"&&n==1?"":n)}}function R_(e){return function(_){var n=this.__e;if(n){if(n=n[e],_[$]==null)_[$]=Q++;else if(_[$]<this.__a[e])return;return n(v.event?v.event(_):_)}}}function Z(e,_,n,o,u,t,r,c,f,h){var s,d,l,i,a,k,m,g,p,b,y,G,u_,r_,T,i_,S,M,P=_.type;if(_.constructor!==A)return null;128&n.__u&&(f=32&n.__u,s=n.__c.__z)&&(_.__u|=f,d=t=[],s.nodeType==8?c=R(s,t):t.push(s),c=t[0]||c),(s=v.__b)&&s(_);_:if(typeof P=="function"){l=r.length;try{if(g=_.props,p=(s=P.prototype)&&s.render,b=(s=P.contextType)&&o[s.__c],y=s?b?b.props.value:s.__:o,(i=n.__c)?(_.__c=i,2&i.__g&&(i.__g|=1)):(p?_.__c=i=new P(g,y):(_.__c=i=new L(g,y),i.constructor=P,i.render=j_),b&&b.sub(i),i.state||(i.state={}),i.__n=o,i.__g|=8,i.__h=[],i.__k=[]),p&&(i.__s||(i.__s=i.state),P.getDerivedStateFromProps&&(i.__s==i.state&&(i.__s=U({},i.__s)),U(i.__s,P.getDerivedStateFromProps(g,i.__s)))),a=i.props,k=i.state,i.__v=_,n.__c){if(g!==a&&p&&!P.getDerivedStateFromProps&&i.componentWillReceiveProps&&i.componentWillReceiveProps(g,y),_.__v==n.__v&&!(8&i.__g)||!(4&i.__g)&&i.shouldComponentUpdate&&i.shouldComponentUpdate(g,i.__s,y)===!1){_.__v!=n.__v&&(i.props=g,i.state=i.__s,i.__g&=-9),_.__e=n.__e,_.__k=n.__k,_.__k.some(function(C){C&&(C.__=_)}),q.push.apply(i.__h,i.__k),i.__k=[],i.__h.length&&r.push(i),c=N(n);break _}i.componentWillUpdate&&i.componentWillUpdate(g,i.__s,y),p&&i.componentDidUpdate&&i.__h.push(function(){i.componentDidUpdate(a,k,m)})}else p&&!P.getDerivedStateFromProps&&i.componentWillMount&&i.componentWillMount(),p&&i.componentDidMount&&i.__h.push(i.componentDidMount);i.context=y,i.props=g,i.__P=e,i.__g&=-5,G=v.__r,u_=p?1:25;do i.__g&=-9,G&&G(_),s=i.render(i.props,i.state=i.__s,i.context);while(8&i.__g&&--u_);p&&(q.push.apply(i.__h,i.__k),i.__k=[]),i.state=i.__s,i.getChildContext&&(o=U({},o,i.getChildContext())),p&&n.__c&&i.getSnapshotBeforeUpdate&&(m=i.getSnapshotBeforeUpdate(a,k)),r_=s&&s.type===B&&s.key==null?s.props.children:s,g.__P&&(s=c,u=(e=g.__P).namespaceURI,f=t=null,n.props&&n.props.__P!=e&&(n.__k.some(function(C){C&&e_(C,C)}),n.__k=null),c=n.__k&&N(n,0)),c=y_(e,r_,_,n,o,u,t,r,c,f,h),g.__P&&(_.__e=null,c=s),_.__u&=-161,d&&d.some(D),i.__h.length&&r.push(i),1&i.__g&&(i.__g&=-4)}catch(C){if(r.length=l,_.__v=null,f||t)if(C&&C.then){if(_.__u|=128|f,t){for(~(S=t.indexOf(c||void 0))||(S=t.length);(M=t[S-1])&&M.nodeType==8;)S--;for(;S<t.length;S++)if(M=t[S])if(t[S]=null,T){if(M==i_)break}else{if(M.nodeType!=8)break;M.data.startsWith("$s")&&(i_=R(T=M))}}if(!T){for(;c&&c.nodeType==8&&c.nextSibling;)c=c.nextSibling;T=c}(s=R(T=_.__c.__z||(_.__c.__z=T)))?(_.__e=T,c=s):_.__e=c,c=c&&c.nextSibling}else t&&t.some(D);else _.__e=n.__e;_.__k||(_.__k=n.__k||[]),_.__k.some(function(c_){c_&&(c_.__=_)}),C&&C.then||b_(_),(s=n.__c)&&s.__v!=_&&((_.__c=s).__v=_),v.__e(C,_,n)}}else c=_.__e=I_(n.__e,_,n,o,u,t,r,f,h,e);return(s=v.diffed)&&s(_),c}function R(e,_){if(e&&e.nodeType==8&&e.data.startsWith("$s"))for(var n=1;e=e.nextSibling;){if(e.nodeType==8){if(e.data.startsWith("$s"))n++;else if(e.data.startsWith("/$s")&&!--n)return e}_&&_.push(e)}}function b_(e){e&&(e.__c&&(e.__c.__g|=4),e.__k&&e.__k.some(b_))}function w_(e,_,n){for(var o=0;o<n.length;)__(n[o++],n[o++],n[o++]);v.__c&&v.__c(_,e),e.some(function(u){try{e=u.__h,u.__h=[],e.some(function(t){t.call(u)})}catch(t){v.__e(t,u.__v)}})}function I_(e,_,n,o,u,t,r,c,f,h){var s,d,l,i,a,k,m,g,p=n.props||j,b=_.props,y=_.type;if(y=="svg"?u="http://www.w3.org/2000/svg":y=="math"?u="http://www.w3.org/1998/Math/MathML":u||(u="http://www.w3.org/1999/xhtml"),t){for(s=0;s<t.length;s++)if((a=t[s])&&(y?a.localName==y:a.nodeType==3)){e=a,t[s]=null;break}}if(!e){if(g=h.ownerDocument||document,!y)return g.createTextNode(b);e=g.createElementNS(u,y,b.is?b:h),c&&(v.__m&&v.__m(_,t),c=!1),t=null}if(y){if(h=y=="template"&&e.content||e,t=y=="textarea"&&b.defaultValue!=null?null:t&&X.call(h.childNodes),!c&&t)for(p={},s=0;s<e.attributes.length;s++)p[(a=e.attributes[s]).name]=a.value;for(s in p)a=p[s],s=="dangerouslySetInnerHTML"?l=a:s=="children"||s in b||s=="value"&&"defaultValue"in b||s=="checked"&&"defaultChecked"in b||F(e,s,null,a,u);for(s in b)a=b[s],s=="children"?i=a:s=="dangerouslySetInnerHTML"?d=a:s=="value"?k=a:s=="checked"?m=a:c&&typeof a!="function"||p[s]===a||F(e,s,a,p[s],u);d?(c||l&&(d.__html==l.__html||d.__html==e.innerHTML)||(e.innerHTML=d.__html),_.__k=[]):(l&&(e.textContent=""),(y=="foreignObject"||u=="http://www.w3.org/1998/Math/MathML"&&F_.test(y))&&(u="http://www.w3.org/1999/xhtml"),y_(h,i,_,n,o,u,t,r,t?t[0]:n.__k&&N(n,0),c,f),t&&t.some(D)),c&&y!="textarea"||(s="value",y=="progress"&&k==null?e.removeAttribute(s):k==null||k===e[s]&&(y!="progress"||k)||F(e,s,k,p[s],u),s="checked",m!=null&&m!=e[s]&&F(e,s,m,p[s],u))}else p===b||c&&e.data==b||(e.data=b);return e}function __(e,_,n,o){try{typeof e=="function"?_?_.__x=e(_)||1:o&&(o=o.__c||o.__e)&&(_=o.__x)&&(o.__x=null,typeof _=="function"?_():e(null)):e.current=_}catch(u){v.__e(u,n)}}function e_(e,_,n){var o,u,t,r;if(v.unmount&&v.unmount(e),!(o=e.ref)||o.current&&o.current!=e.__e||__(o,null,_,e),o=e.__c){if(o.componentWillUnmount)try{o.componentWillUnmount()}catch(c){v.__e(c,_)}o.__P=o.__n=null}if(o=e.__k)for(r=0;r<o.length;r++)o[r]&&e_(o[r],_,typeof e.type!="function"||n&&!e.props.__P);n||((o=e.__c)&&(o=o.__z)&&(u=R(o,t=[]))&&(o==e.__e&&t.some(D),D(u),D(o)),D(e.__e)),e.__e=e.__c=e.__=null}function j_(e,_,n){return this.constructor(e,n)}function q_(e,_){var n,o,u,t;v.__&&v.__(e,_),_.nodeType==9&&(_=_.documentElement),o=(n=e&&32&e.__u)?null:_.__k,_.__k=E(B,{children:[e]}),u=[],t=[],Z(_,_.__k,o||j,j,_.namespaceURI,o?null:_.firstChild?X.call(_.childNodes):null,u,o?o.__e:_.firstChild,n,t),w_(u,_.__k,t),_.__k.props.children=null}v={__e:function(e,_,n,o){for(var u,t,r;_=_.__;)if((u=_.__c)&&(_=u.__v)&&!(1&u.__g)){u.__g|=4;try{if((r=(t=u.constructor)&&t.getDerivedStateFromError)&&u.setState(t.getDerivedStateFromError(e)),u.componentDidCatch&&(u.componentDidCatch(e,o||{}),r=1),r&&8&u.__g)return void(u.__g|=2)}catch(c){e=c}}throw I=0,e}},h_=0,A_=function(e){return e!=null&&e.constructor===A},L.prototype.setState=function(e,_){var n=this.__s;n&&n!=this.state||(n=this.__s=U({},this.state)),typeof e=="function"&&(e=e(U({},n),this.props)),e&&(U(n,e),this.__v&&(_&&this.__k.push(_),a_(this)))},L.prototype.forceUpdate=function(e){this.__v&&(this.__g|=4,e&&this.__h.push(e),a_(this))},L.prototype.render=B,H=[],I=0,d_=function(e,_){return e.__v.__b-_.__v.__b},$=Symbol(),v_=/(PointerCapture)$|Capture$/i,Q=0,K={},W_=0;var D_,x,x_,n_=Object.is,O=0,U_=[],V=[],w=v,C_=w.__r,P_=w.diffed,S_=w.__c,H_=w.unmount;function z(e){var _=D_++;w.__h&&w.__h(x,_,O||e),O=0;var n=x.__H||(x.__H={__:[],__h:[]});return n.__[_]||(n.__[_]={})}function B_(e){return O=1,O_(E_,e)}function O_(e,_,n){var o,u=z(2);return u.t=e,u.__c||(u.__=[n?n(_):E_(void 0,_),function(t){var r=(u.__N||u.__)[0],c=u.t(r,t);n_(r,c)||(u.__N=[c,u.__[1]],u.__c.setState({}))}],u.__c=x,x.__f||(x.__f=!0,x.shouldComponentUpdate=(o=x.shouldComponentUpdate,function(t,r,c){var f=this.__H;if(!f)return!0;var h=!1,s=this.props!=t;if(f.__.some(function(l){l.__N&&(h=!0,n_(l.__[0],l.__N[0])||(s=!0))}),o){var d=o.call(this,t,r,c);return h?d||s:d}return!h||s}))),u.__}function V_(e,_){var n=z(3);!w.__s&&o_(n.__H,_)&&(n.__P=!0,n.__=e,n.u=_,x.__H.__h.push(n))}function z_(e,_){var n=z(4);!w.__s&&o_(n.__H,_)&&(n.__P=!1,n.__=e,n.u=_,x.__h.push(n))}function G_(e){return O=5,J_(function(){return{current:e}},[])}function J_(e,_){var n=z(7);return o_(n.__H,_)&&(n.__=e(),n.__H=_),n.__}function N_(e){for(var _,n=[],o=function(){try{W(_)}catch(u){e?w.__e(u,{__:(_=_.__P)&&_.__v}):(_.__c=function(){throw u},n.push(_))}};_=V.shift();)o();V=n}function K_(){var e;do for(N_(1);e=U_.shift();){var _=e.__H;if(e.__P&&_)try{_.__h.some(W),_.__h.some(t_),_.__h=[]}catch(n){_.__h=[],w.__e(n,e.__v)}}while(V.length)}w.__k=N_,w.__r=function(e){C_&&C_(e);var _=e.__c,n=_.__H;n&&(x==_?_.__h=[]:(n.__h.some(W),n.__h.some(t_)),n.__h=[],n.__.some(function(o){o.__N&&(o.__=o.__N),o.u=o.__N=void 0})),x=_,D_=0},w.diffed=function(e){P_&&P_(e);var _=e.__c;_&&_.__H&&(_.__H.__h.length&&M_(U_.push(_)),_.__H.__.some(function(n){n.u&&(n.__H=n.u)})),x=null},w.__c=function(e,_){_.some(function(n){try{n.__h.some(W),n.__h=n.__h.filter(function(o){return!o.__||t_(o)})}catch(o){n.__h=[function(){throw o}]}}),S_&&S_(e,_)},w.unmount=function(e){H_&&H_(e);var _,n,o=e.__c;o&&o.__H&&(o.__H.__.some(function(u){try{if(u.__P&&u.__c){if(n===void 0){for(n=e.__;n&&(!n.__c||!n.__c.__P);)n=n.__;n=n&&n.__c}u.__P=n,M_(V.push(u))}else W(u)}catch(t){_=t}}),o.__H=void 0,_&&w.__e(_,o.__v))};var T_=typeof requestAnimationFrame=="function";function Q_(e){var _=function(){clearTimeout(n),T_&&cancelAnimationFrame(o),setTimeout(e)},n=setTimeout(_,35),o=T_&&requestAnimationFrame(_)}function M_(e){e!=1&&x_==w.requestAnimationFrame||((x_=w.requestAnimationFrame)||Q_)(K_)}function W(e){var _=e.__c;typeof _=="function"&&(e.__c=void 0,_())}function t_(e){e.__c=e.__()}function o_(e,_){return!e||e.length!=_.length||_.some(function(n,o){return!n_(n,e[o])})}function E_(e,_){return typeof _=="function"?_(e):_}var te=l_.bind(Y);export{Y as h,te as html,q_ as render,V_ as useEffect,z_ as useLayoutEffect,G_ as useRef,B_ as useState};
